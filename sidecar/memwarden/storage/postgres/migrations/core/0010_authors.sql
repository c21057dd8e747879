-- Release 0.1.0 made whoever changed an item its author. Where the item's first audit record or its
-- first source still says who made it, that one is its author again, and the other its editor.
-- A card qualifies only if its credits say whose each part is. Lineages are in core/items.py.
SET LOCAL memwarden.operator = 'on';

WITH changed AS MATERIALIZED (
    SELECT i.org, i.scope, i.seq, i.id, i.create_time, i.author_org,
        jsonb_build_array(i.author_org, i.author_client, i.author_user, i.author_agent) AS editor,
        '{"card": false, "sources": [], "contributors": [], "credits": {}}'
            || coalesce(nullif(i.lineage, ''), '{}')::jsonb AS lineage
    FROM items i WHERE i.update_time > i.create_time AND NOT i.watched
), known AS (
    SELECT c.*, coalesce((
        SELECT jsonb_build_array(p->'org', p->'client', p->'user', p->'agent')
        FROM audit a, jsonb_extract_path(a.details, 'principal') p
        WHERE a.org = c.author_org
            AND a.time = 'epoch'::timestamptz + c.create_time * interval '1 microsecond'
            AND a.details->>'operation' IN ('store', 'publish') AND a.details->>'status' = 'OK'
            AND a.details->'items' ? c.id::text
        LIMIT 1
    ), c.lineage->'sources'->0->4) AS maker
    FROM changed c WHERE c.lineage->'card' = 'false' OR c.lineage->'contributors' <> '[]'
)
UPDATE items i SET author_client = k.maker->>1, author_user = k.maker->>2,
    author_agent = k.maker->>3, author_org = k.maker->>0,
    facets = jsonb_set(
        jsonb_set(i.facets, '{values, $author_user}', k.maker->2),
        '{values, $author_agent}', k.maker->3
    ),
    lineage = (k.lineage || jsonb_build_object(
        'editor', k.editor,
        'editors', CASE
            WHEN k.lineage->'card' = 'true' OR (k.maker - 3 = k.editor - 3 AND i.author_user <> '')
            THEN '[]' ELSE jsonb_build_array(k.editor)
        END
    ))::text
FROM known k
WHERE i.org = k.org AND i.scope = k.scope AND i.seq = k.seq AND k.maker <> k.editor;

SET LOCAL memwarden.operator = '';
