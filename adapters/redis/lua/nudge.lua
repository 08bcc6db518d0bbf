-- Writes and leaves nothing, so that a WAIT on the same connection has something to wait for.
redis.call('SET', '__sharding__:nudge', '')
return redis.call('UNLINK', '__sharding__:nudge')
