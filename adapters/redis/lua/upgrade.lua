-- Raises format 1 to 2. Renaming the fences shuts out whoever knows only format 1, even with a store that is already open.
local format, scheme = unpack(redis.call('HMGET', STORE, 'format', 'scheme'))
if format ~= '1' then
  return mismatch(scheme) or 0
end
local old = '__sharding__:fences:' .. (scheme or '')
if redis.call('EXISTS', old) == 1 then
  redis.call('RENAME', old, FENCES .. scheme)
end
redis.call('HSET', STORE, 'format', 2)
return 0
