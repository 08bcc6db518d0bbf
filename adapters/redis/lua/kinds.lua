-- The kinds whose changes are carried over by element, each with the command that counts its elements.
local COUNT = {hash = 'HLEN', set = 'SCARD', zset = 'ZCARD'}
