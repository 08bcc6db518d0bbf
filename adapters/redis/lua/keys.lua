-- The store's own keys, which docs/redis.md describes. Every script starts with this.
local STORE = '__sharding__:store'
local FENCES = '__sharding__:fences:'
local MARKS = '__sharding__:marks:'
local MARKED = '__sharding__:marked'
local VERSION = '__sharding__:version'
local IMPORTS = '__sharding__:imports'
local FORMAT = '1'
local WIDTH = 17

-- The scheme is part of the key's name, so one read checks both it and the fence.
local function fences(scheme, first, last)
  return redis.call('GETRANGE', FENCES .. scheme, first * WIDTH, (last + 1) * WIDTH - 1)
end

local function mismatch(scheme)
  local saved = redis.call('HMGET', STORE, 'format', 'scheme')
  if saved[1] and saved[1] ~= FORMAT then
    return {err = 'SHARDING_FORMAT ' .. saved[1]}
  elseif saved[2] and saved[2] ~= scheme then
    return {err = 'SHARDING_SCHEME it has ' .. saved[2] .. ', not ' .. scheme}
  end
end

local function refusal(scheme, slots)
  return mismatch(scheme) or {err = 'SHARDING_FENCED slot ' .. slots}
end
