-- Returns those of the commands on the lines of ARGV[1], each with its arguments, that this user may not run.
local forbidden = {}
for line in ARGV[1]:gmatch('[^\n]+') do
  local words = {}
  for word in line:gmatch('%S+') do
    words[#words + 1] = word
  end
  if not redis.acl_check_cmd(unpack(words)) then
    forbidden[#forbidden + 1] = line
  end
end
return forbidden
