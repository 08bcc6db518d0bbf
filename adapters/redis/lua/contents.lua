-- Reads a collection a page at a time, starting from cursor '0'.
-- Returns the next cursor, which is '0' at the end, and the page's items.
local call = redis.call
local PAGE = 1000

local function scan(command, key, cursor)
  return unpack(call(command, key, cursor, 'COUNT', PAGE))
end

local function range(command, key, cursor, ...)
  local items = call(command, key, cursor, cursor + PAGE - 1, ...)
  return #items < PAGE and '0' or tostring(cursor + PAGE), items
end

local function stream(key, cursor)
  local entries, items = call('XRANGE', key, cursor, '+', 'COUNT', PAGE), {}
  for _, entry in ipairs(entries) do
    items[#items + 1] = entry[1]
    for _, item in ipairs(entry[2]) do
      items[#items + 1] = item
    end
  end
  if #entries == PAGE then
    return '(' .. entries[PAGE][1], items
  end
  for _, group in ipairs(call('XINFO', 'GROUPS', key)) do
    for i = 2, 8, 2 do -- name, consumers, pending, last-delivered-id
      items[#items + 1] = tostring(group[i])
    end
  end
  return '0', items
end

local function contents(key, kind, cursor)
  if kind == 'hash' then
    return scan('HSCAN', key, cursor)
  elseif kind == 'set' then
    return scan('SSCAN', key, cursor)
  elseif kind == 'list' then
    return range('LRANGE', key, cursor)
  elseif kind == 'zset' then
    return range('ZRANGE', key, cursor, 'WITHSCORES')
  elseif kind == 'stream' then
    return stream(key, cursor)
  end
  return '0', {}
end
