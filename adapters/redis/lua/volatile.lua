-- Whether any hash has fields that expire. Two servers may then count equal hashes differently.
local function fieldsExpire()
  local info = redis.call('INFO', 'keyspace')
  return info:find('subexpiry=[1-9]') or info:find('volatile_items=[1-9]')
end
