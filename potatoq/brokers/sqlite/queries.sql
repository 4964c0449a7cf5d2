-- name: send
INSERT INTO potatoq.messages (queue, priority, due, payload, sent_at) VALUES (?, ?, ?, ?, ?)

-- name: peek
-- For each queue: whether a message is ready, and the seconds until the first parked one is due.
SELECT
    name.value,
    EXISTS (SELECT 1 FROM potatoq.messages WHERE holder IS NULL AND queue = name.value AND due = 0),
    (SELECT min(due) FROM potatoq.messages WHERE holder IS NULL AND queue = name.value AND due > 0)
        - potatoq.now()
FROM potatoq.each(?) name

-- name: revocation_mark
SELECT mark FROM potatoq.revocation_mark

-- name: ready
SELECT id, payload FROM potatoq.messages WHERE holder IS NULL AND queue = ? AND due = 0
ORDER BY priority DESC, id LIMIT ?

-- name: hold
UPDATE potatoq.messages SET holder = ?, seq = ? + taken.key
FROM potatoq.each(?) taken WHERE potatoq.messages.id = taken.value

-- name: release
UPDATE potatoq.messages SET due = 0 WHERE id IN (
    SELECT id FROM potatoq.messages WHERE holder IS NULL AND queue = :queue AND due > 0 AND due <= :until
    ORDER BY due LIMIT :batch
)
RETURNING 1

-- name: purge
DELETE FROM potatoq.messages
WHERE id IN (SELECT id FROM potatoq.messages WHERE holder IS NULL AND queue = :queue LIMIT :batch)
RETURNING 1
