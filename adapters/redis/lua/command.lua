-- Runs the command in ARGV.
local reply
if tracked then
  reply = tracked(redis.pcall, ARGV[1]:lower(), ARGV, KEYS)
else
  reply = redis.pcall(unpack(ARGV))
end

-- Lua's numbers are doubles. A large counter is read back as text, and any other large number is an error.
local inexact = type(reply) == 'number' and math.abs(reply) >= 2 ^ 53
if inexact then
  local name = ARGV[1]:lower()
  if name == 'hincrby' then
    return redis.call('HGET', ARGV[2], ARGV[3])
  elseif name:find('^incr') or name:find('^decr') then
    return redis.call('GET', ARGV[2])
  end
elseif type(reply) == 'table' and reply[1] ~= nil and ARGV[1]:lower():find('^bitfield') then
  for _, field in ipairs(reply) do
    inexact = inexact or field and math.abs(field) >= 2 ^ 53
  end
end
if inexact then
  return redis.error_reply('ERR the command took effect, but its reply has a number of over 53 bits, which a guarded call would round')
end
return reply
