-- Raises the format to 2. Renaming the fences shuts out the first release, even a store that is already open.
local scheme = redis.call('HGET', STORE, 'scheme')
local wrong = mismatch(scheme)
if wrong then
  return wrong
end
if scheme and redis.call('EXISTS', FENCES_1 .. scheme) == 1 then
  redis.call('RENAME', FENCES_1 .. scheme, FENCES_2 .. scheme)
end
redis.call('HSET', STORE, 'format', 2)
return 0
