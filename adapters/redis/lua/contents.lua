-- Reads a collection a piece at a time, starting from cursor '0'.
local call = redis.call
local ITEM_COST = 160 -- a short item costs more time than its bytes
local SCAN = {hash = 'HSCAN', set = 'SSCAN', zset = 'ZSCAN'}

local function stream(key, cursor, count)
  local entries, items = call('XRANGE', key, cursor, '+', 'COUNT', count), {}
  for _, entry in ipairs(entries) do
    items[#items + 1] = entry[1]
    for _, item in ipairs(entry[2]) do
      items[#items + 1] = item
    end
  end
  if #entries == count then
    return '(' .. entries[count][1], items
  end
  for _, group in ipairs(call('XINFO', 'GROUPS', key)) do
    for i = 2, 8, 2 do -- name, consumers, pending, last-delivered-id
      items[#items + 1] = tostring(group[i])
    end
  end
  return '0', items
end

-- Returns the next cursor, which is '0' at the end, and the items of about count elements.
-- A scan, unlike a range of ranks, misses no element when others come and go.
local function page(key, kind, cursor, count)
  if SCAN[kind] then
    return unpack(call(SCAN[kind], key, cursor, 'COUNT', count))
  elseif kind == 'list' then
    local items = call('LRANGE', key, cursor, cursor + count - 1)
    return #items < count and '0' or tostring(cursor + count), items
  elseif kind == 'stream' then
    return stream(key, cursor, count)
  end
  return '0', {}
end

-- Returns the next cursor, the items and their cost, which is about room at most.
-- Pages start small, because nothing tells how large the elements are.
local function contents(key, kind, cursor, room)
  local items, cost, count, more = {}, 0, 8, nil
  repeat
    cursor, more = page(key, kind, cursor, count)
    local before = cost
    for _, item in ipairs(more) do
      items[#items + 1] = item
      cost = cost + #item + ITEM_COST
    end
    count = math.min(4 * count, 1000, math.floor(count * (room - cost) / math.max(cost - before, 1)))
  until cursor == '0' or count < 1
  return cursor, items, cost
end

local function fieldExpiries(key, items)
  local expiries = {}
  for from = 1, #items, 2000 do
    local fields = {}
    for i = from, math.min(from + 1999, #items), 2 do
      fields[#fields + 1] = items[i]
    end
    for _, expiry in ipairs(call('HPEXPIRETIME', key, 'FIELDS', #fields, unpack(fields))) do
      expiries[#expiries + 1] = expiry
    end
  end
  return expiries
end
