-- Reads KEYS in order until it has about ARGV[1] bytes, or has to leave a collection unfinished. ARGV[2] says whether
-- hash fields can expire. To go on with a collection, ARGV[3] is its kind and ARGV[4] the cursor.
-- For each key it returns an expiry, as PEXPIRETIME does, and a value: a string as it is, and any other kind as its
-- name, the next cursor, some items, their expiries, and a dump if the items are not enough to build it again.
local room, withExpiries, resumed, cursor = tonumber(ARGV[1]), ARGV[2] == '1', ARGV[3], ARGV[4] or '0'

local function collection(key, kind)
  local dump = not (SCAN[kind] or kind == 'list' or resumed) and call('DUMP', key) or ''
  local items, cost
  cursor, items, cost = contents(key, kind, cursor, room)
  return {kind, cursor, items, kind == 'hash' and withExpiries and fieldExpiries(key, items) or {}, dump}, cost + #dump
end

if resumed and call('TYPE', KEYS[1]).ok ~= resumed then
  return {-2, ''}
end
local rows = {}
local values, read, ahead = {}, 0, 1
for i, key in ipairs(KEYS) do
  -- Short strings are read several to a call. Unlike GET, MGET does not fail on other kinds.
  if read == #values then
    values, read = call('MGET', unpack(KEYS, i, math.min(i + ahead - 1, #KEYS))), 0
    ahead = math.min(2 * ahead, 32)
  end
  read = read + 1
  local expiry = call('PEXPIRETIME', key)
  local value = values[read]
  local size = value and #value or 0
  if not value and expiry ~= -2 then
    value, size = collection(key, call('TYPE', key).ok)
  end
  if size > 1024 then
    ahead = 1
  end
  room = room - #key - size
  if room < 0 and i > 1 then
    break
  end
  -- A later expiry would not survive as a double.
  rows[2 * i - 1], rows[2 * i] = expiry < 2 ^ 53 and expiry or 2 ^ 53, value or ''
  if cursor ~= '0' then
    break
  end
end
return rows
