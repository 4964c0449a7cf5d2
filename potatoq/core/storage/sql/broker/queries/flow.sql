-- name: flow_peek
SELECT potatoq.now(), value, (SELECT max(id) FROM potatoq.flow_mail) IS NOT NULL
FROM potatoq.flow_rows WHERE key = 'root'

-- name: flow_begin
SELECT 0, 0, potatoq.now(), value FROM potatoq.flow_rows WHERE key = 'root'
UNION ALL
SELECT 1, id, at, content FROM potatoq.flow_mail WHERE is_urgent
UNION ALL
SELECT * FROM (SELECT 2, id, at, content FROM potatoq.flow_mail WHERE NOT is_urgent ORDER BY id LIMIT :limit) usual

-- name: flow_scan
SELECT key, value FROM potatoq.flow_rows WHERE key >= :first AND key < :before ORDER BY key LIMIT :limit

-- name: flow_release
DELETE FROM potatoq.flow_claims WHERE task_id IN (SELECT value FROM potatoq.each(:ids))
