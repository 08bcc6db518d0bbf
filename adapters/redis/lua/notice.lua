-- Looks at KEYS, which the server says have changed. It returns one that was written behind the guard's back, if that
-- is certain, and marks those that may have been. Its arguments are FEW_ELEMENTS, this database's number and how many
-- hash fields had expired when the move began; then for each key its slot and what changed in the same instant: the
-- slot's marks (m), some move's imports (i), both or neither.
local refused = check(true)
if refused then
  return refused
end

local few, database, expiredFields = unpack(ARGV, OWN, OWN + 2)
local stats = redis.call('INFO', 'stats')
local losesFields = fieldsExpire() or (stats:match('expired_subkeys:(%d+)') or stats:match('expired_fields:(%d+)') or '0') ~= expiredFields

-- The server does not say in which database a key changed. One that is only elsewhere is taken to be that database's
-- own, unless it may be a move's copy.
local shared, elsewhere = false, {}
for other in redis.call('INFO', 'keyspace'):gmatch('db(%d+):keys') do
  shared = shared or other ~= database
  if other ~= database and not redis.pcall('SELECT', other).err then
    local importing = redis.call('EXISTS', IMPORTS) == 1
    for _, key in ipairs(importing and {} or KEYS) do
      elsewhere[key] = elsewhere[key] or redis.call('EXISTS', key) == 1
    end
    redis.call('SELECT', database)
  end
end

local function mark(slot, key)
  local version = redis.call('INCR', VERSION)
  redis.call('ZADD', CHANGES .. epoch, version, slot .. ' ' .. #key .. ' ' .. key .. 'k')
  redis.call('ZADD', MARKED, slot, slot)
  redis.call('HSET', MARKS .. slot, key, version)
end

for i, key in ipairs(KEYS) do
  local slot, alongside = ARGV[OWN + 2 * i + 1], ARGV[OWN + 2 * i + 2]
  local marked = redis.call('HGET', MARKS .. slot, key)
  if not (marked and alongside:find('m') or shared and alongside:find('i') or elsewhere[key] and redis.call('EXISTS', key) == 0) then
    local kind = redis.call('TYPE', key).ok
    if kind == 'hash' and losesFields then -- a large one that was sent again for each lost field would never catch up
      if redis.call('HLEN', key) <= tonumber(few) then
        mark(slot, key)
      end
    elseif shared or marked or kind == 'none' or kind == 'string' and redis.call('GETRANGE', key, 0, 3) == 'HYLL' then
      mark(slot, key) -- it may have expired, or been counted by PFCOUNT
    else
      return {key}
    end
  end
end
return {}
