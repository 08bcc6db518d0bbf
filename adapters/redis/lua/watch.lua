-- Has lua/guard.lua count calls for a few seconds.
return redis.call('SET', '__sharding__:measuring', 1, 'PX', 3000)
