-- Clearing away what has expired, of which Redis itself drops only the starred fields.

local function due_in(key)
  return call('ZRANGE', key, '-inf', digits(now), 'BYSCORE', 'LIMIT', 0, request.limit)
end

local function expire(scope, ids)
  for _, id in ipairs(ids) do
    local expiry = call('ZSCORE', scope.key .. ':expiry', id)
    if expiry and not is_live(expiry) then
      displace(scope, id, 'expire')
    end
  end
end

-- A page of the scopes that are due, with their expired items' ids and lengths. It lists no more
-- of an org than `limit`, less what earlier pages have `listed`. Also returns the next page's
-- offset, or 0.
function operations.expired_items()
  local found, listed, total, offset = {}, request.listed, 0, request.offset
  local due = call('ZRANGE', DUE, '-inf', digits(now), 'BYSCORE', 'LIMIT', offset, request.page)
  for _, id in ipairs(due) do
    local scope = writable(id)
    offset = offset + 1
    if scope.items == 0 or not expired_in(scope, 1)[1] then
      expire(scope, expired_in(scope, request.limit)) -- some of its keys were evicted
    elseif (listed[scope.org] or 0) < request.limit then
      local items = {}
      for n, item in ipairs(expired_in(scope, request.limit - (listed[scope.org] or 0))) do
        local stub = decoded(scope, 'stub:' .. item)
        items[n] = { item, stub and stub.length or 0 }
      end
      found[#found + 1] = { scope.listing, items }
      listed[scope.org], total = (listed[scope.org] or 0) + #items, total + #items
      if total >= request.page then
        return { found, offset, settle() }
      end
    end
  end
  return { found, #due == request.page and offset or 0, settle() }
end

-- Those of the `ids` that have expired, or without any, the scope's first `limit` that have.
function operations.expire()
  local scope = writable(request.scope.id)
  scope.org, scope.listing = request.scope.org, request.scope.listing -- its own key may be evicted
  local ids = request.ids or expired_in(scope, request.limit)
  expire(scope, ids)
  return { #ids, settle() }
end

-- Also returns the entries that a sidecar should have audited long ago.
function operations.sweep_receipts_and_removals()
  local receipts, removals = due_in(RECEIPTS_DUE), due_in(REMOVALS)
  for _, id in ipairs(receipts) do
    call('HDEL', RECEIPTS, id)
    call('ZREM', RECEIPTS_DUE, id)
  end
  for _, removal in ipairs(removals) do
    local scope = writable(string.sub(removal, 1, TAG_LENGTH))
    call('ZREM', scope.key .. ':log', string.sub(removal, TAG_LENGTH + 1))
    call('ZREM', REMOVALS, removal)
  end
  settle()
  local overdue = digits(now - request.audit_within)
  return {
    #receipts + #removals,
    call('ZRANGE', UNAUDITED, '-inf', overdue, 'BYSCORE', 'LIMIT', 0, request.page),
  }
end

function operations.audited()
  return call('ZREM', UNAUDITED, request.entry)
end
