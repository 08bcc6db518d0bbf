-- Deletes KEYS and then adds rows. Its arguments are the batch's number; how many strings never expire;
-- the key and value of each of those; and the key, kind, expiry and value of each other row.
local refused = check()
if refused then
  return refused
end
local seq, plain = ARGV[OWN], tonumber(ARGV[OWN + 1])
if tonumber(seq) <= tonumber(redis.call('HGET', IMPORTS, epoch) or 0) then
  return 0
end

spread('UNLINK', KEYS, 1, #KEYS)
local others = OWN + 2 + 2 * plain
spread('MSET', ARGV, OWN + 2, others - 1)
for i = others, #ARGV, 4 do
  local key, kind, expiry, value = unpack(ARGV, i, i + 3)
  if kind == 'string' then
    redis.call('SET', key, value, 'PXAT', expiry)
  else
    redis.call('RESTORE', key, expiry, value, 'REPLACE', 'ABSTTL')
  end
end

-- Counted last, so that a batch that failed part-way can be sent again.
redis.call('HSET', IMPORTS, epoch, seq)
return 0
