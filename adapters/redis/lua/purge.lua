-- Deletes KEYS.
local refused = check(#KEYS > 0)
if refused then
  return refused
end
unlinkKeys()
return 0
