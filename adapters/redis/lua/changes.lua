-- Returns the latest version and the boot, and a page of the change log with each entry's version.
-- Its arguments are the version to start after, that to end with, and the size of the page.
local refused = check(true)
if refused then
  return refused
end
local after, last, count = unpack(ARGV, OWN)
local page = redis.call('ZRANGEBYSCORE', CHANGES .. epoch, '(' .. after, last, 'WITHSCORES', 'LIMIT', 0, count)
table.insert(page, 1, (redis.call('GET', VERSION) or '0') .. ' ' .. boot())
return page
