-- Runs the command in ARGV.
local reply
if tracked then
  reply = tracked(redis.pcall, ARGV[1]:lower(), ARGV, KEYS)
else
  reply = redis.pcall(unpack(ARGV))
end

-- Lua's numbers are doubles, so a large counter is read back as text.
if type(reply) == 'number' and math.abs(reply) >= 2 ^ 53 then
  local name = ARGV[1]:lower()
  if name == 'hincrby' then
    return redis.call('HGET', ARGV[2], ARGV[3])
  elseif name:find('^incr') or name:find('^decr') then
    return redis.call('GET', ARGV[2])
  end
end
return reply
