-- The store's own keys, which docs/reference/redis.md describes. Every script that minds a fence starts with this.
local STORE = '__sharding__:store'
local FENCES = '__sharding__:slots:'
local MARKS = '__sharding__:marks:'
local MARKED = '__sharding__:marked'
local VERSION = '__sharding__:version'
local IMPORTS = '__sharding__:imports'
local CHANGES = '__sharding__:changes:'
local CHECKED = '__sharding__:checked'
local WIDTH = 17

-- Returns some fences. The key's name has the scheme and differs by format, so a read checks those too.
local function fences(scheme, first, last)
  return redis.call('GETRANGE', FENCES .. scheme, first * WIDTH, (last + 1) * WIDTH - 1)
end

-- Returns the error for a store with another format or scheme. A scheme that differs only by cuts may be news.
local function mismatch(scheme)
  local format, saved = unpack(redis.call('HMGET', STORE, 'format', 'scheme'))
  if format and format ~= '2' then
    return {err = (tonumber(format) or 2) < 2 and 'SHARDING_UPGRADE it has format ' .. format or 'SHARDING_FORMAT ' .. format}
  elseif saved and saved ~= scheme then
    local related = saved:gsub('#%d*$', '') == scheme:gsub('#%d*$', '')
    return {err = (related and 'SHARDING_FENCED' or 'SHARDING_SCHEME') .. ' it has ' .. saved .. ', not ' .. scheme}
  end
end

local function refusal(scheme, slots)
  return mismatch(scheme) or {err = 'SHARDING_FENCED slot ' .. slots}
end
