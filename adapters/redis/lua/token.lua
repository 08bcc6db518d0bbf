-- Refuses a token below the highest that the hash KEYS[1] has for the slot. Both are at the end of ARGV.
local token = table.remove(ARGV)
local slot = table.remove(ARGV)
local highest = redis.call('HGET', KEYS[1], slot) or '0'
if tonumber(token) < tonumber(highest) then
  return {err = 'SHARDING_TOKEN slot ' .. slot .. ' has token ' .. highest .. ', not ' .. token}
elseif token ~= highest then
  redis.call('HSET', KEYS[1], slot, token)
end
local tracked -- a guard, if there is one, marks for itself
