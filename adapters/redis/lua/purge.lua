-- Deletes KEYS.
local refused = check()
if refused then
  return refused
end
spread('UNLINK', KEYS, 1, #KEYS)
return 0
