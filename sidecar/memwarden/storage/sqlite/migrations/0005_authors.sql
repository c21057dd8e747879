-- As on PostgreSQL.
WITH changed AS MATERIALIZED (
    SELECT i.id, i.create_time, i.author_org,
        json_array(i.author_org, i.author_client, i.author_user, i.author_agent) AS editor,
        iif(
            i.lineage = '', '{"card": false, "sources": [], "contributors": [], "credits": {}}',
            i.lineage
        ) AS lineage
    FROM items i WHERE i.update_time > i.create_time AND NOT i.watched
), known AS MATERIALIZED (
    SELECT c.*, json_extract(c.lineage, '$.card') AS card, coalesce((
        SELECT json_extract(
            a.details, '$.principal.org', '$.principal.client', '$.principal.user',
            '$.principal.agent'
        )
        FROM audit a, json_each(a.details, '$.items') named
        WHERE a.org = c.author_org
            AND a.time = strftime('%Y-%m-%dT%H:%M:%S', c.create_time / 1000000, 'unixepoch')
                || printf('.%06dZ', c.create_time % 1000000)
            AND json_extract(a.details, '$.operation') IN ('store', 'publish')
            AND json_extract(a.details, '$.status') = 'OK' AND named.value = c.id
    ), json_extract(c.lineage, '$.sources[0][4]')) AS maker
    FROM changed c
    WHERE NOT json_extract(c.lineage, '$.card') OR json_array_length(c.lineage, '$.contributors')
)
UPDATE items SET author_org = json_extract(k.maker, '$[0]'),
    author_client = json_extract(k.maker, '$[1]'), author_user = json_extract(k.maker, '$[2]'),
    author_agent = json_extract(k.maker, '$[3]'),
    lineage = json_set(k.lineage, '$.editor', json(k.editor), '$.editors', json(iif(
        k.card OR (
            json_remove(k.maker, '$[3]') = json_remove(k.editor, '$[3]') AND author_user <> ''
        ), '[]', json_array(json(k.editor))
    )))
FROM known k WHERE items.id = k.id AND k.maker <> k.editor
