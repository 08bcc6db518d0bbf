-- Reads KEYS in order until it has about ARGV[1] bytes. For each it returns an expiry, as PEXPIRETIME does, and
-- a value: a string as it is, and any other kind as its name, its dump and the first page of its contents.
local rows, room = {}, tonumber(ARGV[1])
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
    local kind, dump = call('TYPE', key).ok, call('DUMP', key)
    local cursor, items = contents(key, kind, '0')
    value, size = {kind, dump, {cursor, items}}, #dump
    for _, item in ipairs(items) do
      size = size + #item + 16 -- a short item costs more time than its bytes
    end
  end
  if size > 1024 then
    ahead = 1
  end
  room = room - #key - size
  if room < 0 and i > 1 then
    break
  end
  -- A later expiry would not survive as a double.
  rows[2 * i - 1], rows[2 * i] = math.min(expiry, 2 ^ 53), value or ''
end
return rows
