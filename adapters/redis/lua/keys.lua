-- The store's own keys, which docs/reference/redis.md describes. Every script that minds a fence starts with this.
local STORE = '__sharding__:store'
local FENCES_1 = '__sharding__:fences:'
local FENCES_2 = '__sharding__:slots:'
local MARKS = '__sharding__:marks:'
local MARKED = '__sharding__:marked'
local VERSION = '__sharding__:version'
local IMPORTS = '__sharding__:imports'
local CHANGES = '__sharding__:changes:'
local CHECKED = '__sharding__:checked'
local WIDTH = 17

-- Returns some fences and their format. The key's name has both format and scheme, so a read checks them too.
local function fences(scheme, first, last)
  local from, to = first * WIDTH, (last + 1) * WIDTH - 1
  local text = redis.call('GETRANGE', FENCES_2 .. scheme, from, to)
  if text ~= '' then
    return text, 2
  end
  return redis.call('GETRANGE', FENCES_1 .. scheme, from, to), 1
end

-- Returns the error for a store with another format or scheme. A scheme that differs only by cuts may be news.
local function mismatch(scheme)
  local format, saved = unpack(redis.call('HMGET', STORE, 'format', 'scheme'))
  if format and format ~= '1' and format ~= '2' then
    return {err = 'SHARDING_FORMAT ' .. format}
  elseif saved and saved ~= scheme then
    local related = saved:gsub('#%d*$', '') == scheme:gsub('#%d*$', '')
    return {err = (related and 'SHARDING_FENCED' or 'SHARDING_SCHEME') .. ' it has ' .. saved .. ', not ' .. scheme}
  end
end

local function refusal(scheme, slots)
  return mismatch(scheme) or {err = 'SHARDING_FENCED slot ' .. slots}
end
