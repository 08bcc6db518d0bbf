-- Reads some elements of each of KEYS, until it has about ARGV[1] bytes. ARGV[2] says whether hash fields can expire,
-- and ARGV[3] is the last version that the caller has read. Then come each key's slot, how many elements, and those.
-- For each key it returns the kind, the expiry, the number of elements (-1 if later changes are marked), the value
-- of each element read, and the expiry of each.
local call = redis.call
local room, withExpiries, version = tonumber(ARGV[1]), ARGV[2] == '1', tonumber(ARGV[3])
local countHashes = not (withExpiries and fieldsExpire())
local READ = {hash = 'HGET', set = 'SISMEMBER', zset = 'ZSCORE'}

local rows, at = {}, 4
for i, key in ipairs(KEYS) do
  local slot, wanted = ARGV[at], tonumber(ARGV[at + 1])
  local kind, count, values, expiries = call('TYPE', key).ok, -1, {}, {}
  if READ[kind] then
    while #values < wanted and room > 0 do
      local element = ARGV[at + 2 + #values]
      local value = call(READ[kind], key, element)
      if kind == 'set' then
        value = value == 1 and ''
      elseif kind == 'hash' and withExpiries then
        expiries[#values + 1] = call('HPEXPIRETIME', key, 'FIELDS', 1, element)[1]
      end
      values[#values + 1] = value
      room = room - #element - (value and #value or 0)
    end
    if (kind ~= 'hash' or countHashes) and tonumber(call('HGET', MARKS .. slot, key) or 0) <= version then
      count = call(COUNT[kind], key)
    end
  end
  rows[i] = {kind, math.min(call('PEXPIRETIME', key), 2 ^ 53), count, values, expiries}
  if room <= 0 then
    break
  end
  at = at + 2 + wanted
end
return rows
