-- One consumer's calls. The keys are those of waiting.lua, held.lua and journal.lua, and:
--
--   potatoq:revocation-mark           see fleet.lua
--   potatoq:relayed:<digest>  string  a broadcast that one of a worker's consumers has already queued

local FRESH_SECONDS = 0.5 -- an exchange that changes nothing else does not renew a lease this young
local SHOWN_IN_ALL, SHOWN_BYTES_IN_ALL = 5000, 8e6

-- Put back what is held here although the consumer does not know it.
local function release(held, is_stray)
  local returns = {}
  for _, field in ipairs(call('HKEYS', held)) do
    local seq = parse_field(field)
    if is_stray(seq) then table.insert(returns, { field = field, seq = seq }) end
  end
  table.sort(returns, function(a, b) return a.seq < b.seq end)
  put_back(held, returns)
end

local function register(holder, worker, about, lease_end)
  if call('ZADD', own .. 'holders', exact(lease_end), holder) == 0 then return false end
  call('HSET', own .. 'holder:' .. holder, 'worker', worker, 'info', about)
  call('PERSIST', own .. 'holder:' .. holder)
  call('SADD', own .. 'holders-of:' .. worker, holder)
  return true
end

local function keys_of(queues, make, detail)
  local keys = {}
  for i, queue in ipairs(queues) do keys[i] = make(queue, detail) end
  return keys
end

local function any_exist(keys)
  for first = 1, #keys, 2000 do
    if call('EXISTS', unpack(keys, first, math.min(first + 1999, #keys))) > 0 then return true end
  end
  return false
end

-- Bring the lists up to date with what waits outside them.
local function refresh(queues, now)
  local owners = {}
  for i, queue in ipairs(queues) do owners[i] = select(2, parse_line(queue)) or queue end
  if any_exist(keys_of(owners, shown_key)) then
    for _, queue in ipairs(owners) do hide(queue) end
  end
  if any_exist(keys_of(queues, parked_key)) then
    for _, queue in ipairs(queues) do promote(queue, exact(now)) end
  end
end

local function any_ready(queues, steps)
  for _, step in ipairs(steps) do
    if any_exist(keys_of(queues, ready_key, step)) then return true end
  end
  return false
end

-- Share `wanted` among lists as dealing them one each in turn would, or else strictly in order.
-- Also returns the list that was dealt to last.
local function deal(keys, wanted, round_robin)
  local left, shares, open, last = {}, {}, {}, nil
  for i, key in ipairs(keys) do
    left[i] = length(key)
    if left[i] > 0 then table.insert(open, i) end
    if #open == wanted then break end
  end
  while wanted > 0 and #open > 0 do
    local each, still_open = round_robin and math.max(1, math.floor(wanted / #open)) or wanted, {}
    for _, i in ipairs(open) do
      local count = math.min(each, left[i], wanted)
      if count > 0 then
        shares[i], left[i], wanted, last = (shares[i] or 0) + count, left[i] - count, wanted - count, i
      end
      if left[i] > 0 then table.insert(still_open, i) end
    end
    open = still_open
  end
  return shares, last
end

-- Celery's messages have no send time, so an ordered one is marked with its place as it first leaves its queue.
local function with_time_taken(batch, payload)
  if string.sub(payload, 1, 1) ~= '{' or string.find(payload, '"potatoq_sent":', 1, true) then return payload end
  local at = string.find(payload, '"task":', 1, true)
  if not at or not batch.ordered[string.match(payload, '^%s*"(.-)"', at + 7) or ''] then return payload end
  if string.find(payload, '"potatoq_taken":', 1, true) then return payload end
  batch.taken_at = math.max(batch.taken_at + 1e-6, clock())
  return string.sub(payload, 1, at - 1) .. '"potatoq_taken": ' .. exact(batch.taken_at) .. ', ' .. string.sub(payload, at)
end

-- Sizes are unknown until read, so the first message goes alone and the largest so far sizes each next read.
local function take(batch, key, label, count)
  local payloads, taken = {}, 0
  while taken < count and batch.room > 0 do
    local size = math.min(count - taken, 64, math.ceil(batch.room / (batch.largest or batch.room)))
    local found, entries, kept = call('LRANGE', key, exact(-size), -1), {}, 0
    for i = #found, 1, -1 do
      local payload = batch.ordered and with_time_taken(batch, found[i]) or found[i]
      kept = kept + 1
      payloads[taken + kept] = payload
      entries[2 * kept - 1], entries[2 * kept] = string.format('%d%s', batch.seq + kept - 1, label), payload
      batch.room = batch.room - #payload
      if #payload > (batch.largest or 0) then batch.largest = #payload end
      if batch.room <= 0 then break end
    end
    if kept == 0 then break end
    call('HSET', batch.held, unpack(entries))
    call('LTRIM', key, 0, exact(-kept - 1))
    batch.seq, taken = batch.seq + kept, taken + kept
  end
  return payloads
end

local function take_batch(batch, limit, queues, steps, round_robin)
  local runs, served, stop = {}, 0, batch.seq + limit
  for _, step in ipairs(steps) do
    local keys = keys_of(queues, ready_key, step)
    if any_exist(keys) then
      local shares, last = deal(keys, stop - batch.seq, round_robin)
      for i = 1, #keys do
        if shares[i] and batch.room > 0 then
          table.insert(runs, { i - 1, step, take(batch, keys[i], ' ' .. step .. ' ' .. queues[i], shares[i]) })
          served = batch.room > 0 and last or i
        end
      end
    end
    if batch.seq == stop or batch.room <= 0 then break end
  end
  return runs, served
end

-- Returns the revocation mark, the last call that the server knew of, whether it noted this one, whether the holder
-- was unknown, the serial of its journal if that is intact, how many queues were served, and runs of
-- {index of the queue, step, payloads} whose seqs count up from `first`.
function operations.exchange()
  local holder, worker, about, lease = argument(), argument(), argument(), number()
  local room, round_robin, ordered, steps = number(), argument() == '1', arguments(), arguments()
  local serial, heard, first, limit, checks_journal = number(), number(), number(), number(), argument() == '1'
  local queues, settlement = arguments(), read_settlement()
  local state, held, now = own .. 'holder:' .. holder, own .. 'held:' .. holder, clock()

  local before = call('HMGET', state, 'call', 'first', 'last', 'heard')
  local applied = tonumber(before[1]) or 0
  if applied >= serial then return redis.error_reply('ERR another consumer has the same holder id') end
  proceed_when_full()
  if applied > heard then -- that call's reply never arrived
    local lost_first, lost_last = tonumber(before[2]), tonumber(before[3])
    release(held, function(seq) return seq >= lost_first and seq <= lost_last end)
  end
  settle(holder, settlement)
  refresh(queues, now)

  local mark = tonumber(call('GET', own .. 'revocation-mark')) or 0
  local journal = call('HGET', journals, holder)
  if journal and checks_journal and not is_intact(holder, journal) then journal = false end

  -- Writing nothing spares the server's disk and replicas.
  local fresh = math.min(FRESH_SECONDS, lease / 100)
  if
    #settlement.done + #settlement.returns + #settlement.dead == 0
    and applied == heard
    and serial == heard + 1
    and now - (tonumber(before[4]) or 0) < fresh
    and not any_ready(queues, steps)
    and now + lease - (tonumber(call('ZSCORE', own .. 'holders', holder)) or 0) < fresh
  then
    return { mark, applied, 0, 0, journal, 0, {} }
  end

  local unknown = register(holder, worker, about, now + lease) and 1 or 0
  local last = first + limit - 1
  call('HSET', state, 'call', exact(serial), 'first', exact(first), 'last', exact(last), 'heard', exact(now))
  local batch = { held = held, seq = first, room = room, ordered = #ordered > 0 and {}, taken_at = 0 }
  for _, task in ipairs(ordered) do batch.ordered[task] = true end
  local runs, served = take_batch(batch, limit, queues, steps, round_robin)
  if #runs > 0 then note_use(queues[1]) end
  return { mark, applied, 1, unknown, journal, served, runs }
end

-- For a holder that another partition knows.
function operations.reinstate()
  local holder, worker, about, lease_left = argument(), argument(), argument(), number()
  if call('ZSCORE', own .. 'holders', holder) then return end
  proceed_when_full()
  register(holder, worker, about, clock() + lease_left)
end

function operations.release_all_but()
  local held, kept = own .. 'held:' .. argument(), {}
  for _, seq in ipairs(arguments()) do kept[tonumber(seq)] = true end
  proceed_when_full()
  release(held, function(seq) return not kept[seq] end)
end

-- Release 0.1.0 forgets a holder and leaves its journal.
local function drop_stray_journals()
  if call('HLEN', journals) <= call('ZCARD', own .. 'holders') then return end
  for _, holder in ipairs(call('HKEYS', journals)) do
    if not call('ZSCORE', own .. 'holders', holder) then drop_journal(holder) end
  end
end

-- Refuses a holder that is unknown, and a call that a later one has overtaken.
function operations.open_journal()
  local holder, serial, patience, checkpoint = argument(), argument(), argument(), argument()
  local newest = tonumber(call('HGET', journals, holder)) or 0
  if newest >= tonumber(serial) or not call('ZSCORE', own .. 'holders', holder) then return 0 end
  local key = journal_key(holder, serial)
  local seen = listeners(key) == 1
  proceed_when_full()
  call('RPUSH', key, checkpoint)
  drop_journal(holder)
  call('HSET', journals, holder, serial)
  call(
    'HSET', own .. 'holder:' .. holder,
    'seen', seen and 1 or 0, 'epoch', seen and epoch() or '', 'patience', patience, 'heard', exact(clock())
  )
  drop_stray_journals()
  return 1
end

local function show_first_call(line, steps)
  local origin, queue = parse_line(line)
  for _, step in ipairs(steps) do
    local payload = call('LINDEX', ready_key(line, step), -1)
    if payload then
      show(queue, origin .. ' ' .. step .. ' ' .. payload, 0)
      return call('RPOP', ready_key(line, step))
    end
  end
end

-- Show the first call of each line, and the soonest parked messages. The queues share a budget.
function operations.show_waiting()
  local steps, queues, room, with_parked = arguments(), arguments(), {}, {}
  proceed_when_full()
  for _, queue in ipairs(queues) do
    hide(queue)
    room[queue] = MOST_SHOWN - count_ready(queue, steps)
    if call('EXISTS', parked_key(queue)) == 1 then table.insert(with_parked, queue) end
  end
  for _, line in ipairs(call('ZRANGE', lines, 0, -1)) do
    local _, queue = parse_line(line)
    if (room[queue] or 0) > 0 and show_first_call(line, steps) then room[queue] = room[queue] - 1 end
  end
  for _, queue in ipairs(with_parked) do
    local bytes = SHOWN_BYTES_IN_ALL / #with_parked
    for _ = 1, math.min(room[queue], math.ceil(SHOWN_IN_ALL / #with_parked)) do
      local entry, due = unpack(call('ZRANGE', parked_key(queue), 0, 0, 'WITHSCORES'))
      if not entry or bytes <= 0 then break end
      show(queue, entry, due)
      call('ZREMRANGEBYRANK', parked_key(queue), 0, 0)
      bytes = bytes - #entry
    end
  end
end

function operations.relay()
  local digest, key, payload = argument(), argument(), argument()
  proceed_when_full()
  if call('SET', own .. 'relayed:' .. digest, 1, 'NX', 'EX', '3600') then call('LPUSH', key, payload) end
end
