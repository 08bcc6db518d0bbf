-- Looks at KEYS, which the server says have changed. It returns one that was written behind the guard's back, if that
-- is certain, and marks those that may have been. Its arguments are FEW_ELEMENTS, and for each key its slot and what
-- changed in the same instant: the slot's marks (m), some move's imports (i), both or neither.
local refused = check(true)
if refused then
  return refused
end

-- The server does not say in which database a key changed.
local shared = select(2, redis.call('INFO', 'keyspace'):gsub('db%d+:keys', '')) > 1
local losesFields = fieldsExpire()
local log = redis.call('EXISTS', CHANGES .. epoch) == 1 and CHANGES .. epoch

local function mark(slot, key)
  local version = redis.call('INCR', VERSION)
  if log then
    redis.call('ZADD', log, version, slot .. ' ' .. #key .. ' ' .. key .. 'k')
  end
  redis.call('ZADD', MARKED, slot, slot)
  redis.call('HSET', MARKS .. slot, key, version)
end

for i, key in ipairs(KEYS) do
  local slot, company = ARGV[OWN + 2 * i - 1], ARGV[OWN + 2 * i]
  local marked = redis.call('HGET', MARKS .. slot, key)
  if not (marked and company:find('m') or shared and company:find('i')) then
    local kind = redis.call('TYPE', key).ok
    if kind == 'hash' and losesFields then -- a large one that was sent again for each lost field would never catch up
      if redis.call('HLEN', key) <= tonumber(ARGV[OWN]) then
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
