-- Reads KEYS in order until it has about ARGV[1] bytes. For each it returns an expiry, as PEXPIRETIME
-- does, and a value: a string as it is, and any other type as its name, its dump and its contents.
local call = redis.call

local function stream(key)
  local items = {}
  for _, entry in ipairs(call('XRANGE', key, '-', '+')) do
    items[#items + 1] = entry[1]
    for _, item in ipairs(entry[2]) do
      items[#items + 1] = item
    end
  end
  for _, group in ipairs(call('XINFO', 'GROUPS', key)) do
    for i = 2, 8, 2 do -- name, consumers, pending, last-delivered-id
      items[#items + 1] = tostring(group[i])
    end
  end
  return items
end

local contents = {
  list = function(key) return call('LRANGE', key, 0, -1) end,
  set = function(key) return call('SMEMBERS', key) end,
  hash = function(key) return call('HGETALL', key) end,
  zset = function(key) return call('ZRANGE', key, 0, -1, 'WITHSCORES') end,
  stream = stream,
}

local rows, room = {}, tonumber(ARGV[1])
for i, key in ipairs(KEYS) do
  local expiry = call('PEXPIRETIME', key)
  local value = call('MGET', key)[1] -- unlike GET, it does not fail on other types
  local size = value and #value or 0
  if not value and expiry ~= -2 then
    local kind, dump = call('TYPE', key).ok, call('DUMP', key)
    value, size = {kind, dump, contents[kind] and contents[kind](key) or {}}, #dump
    for _, item in ipairs(value[3]) do
      size = size + #item
    end
  end
  room = room - #key - size
  if room < 0 and i > 1 then
    break
  end
  -- A later expiry would not survive as a double.
  rows[2 * i - 1], rows[2 * i] = math.min(expiry, 2 ^ 53), value or ''
end
return rows
