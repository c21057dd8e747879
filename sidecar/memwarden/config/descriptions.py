"""What an editor and the reference say of each key. `*` stands for a section's other keys."""

from collections.abc import Mapping

from memwarden.config.auth import WORKLOAD_KEYS
from memwarden.config.gate import GUARDIAN_KEYS, POLICY_KEYS
from memwarden.config.sections import (
    AUDIT_KEYS,
    CARD_KEYS,
    KNOWLEDGE_KEYS,
    KUBERNETES_KEYS,
    MEMORIZE_KEYS,
    OBSERVABILITY_KEYS,
    OVERLOAD_KEYS,
    PII_KEYS,
)

MANIFEST: Mapping[str, str] = {
    "apiVersion": "Always joch.dev/v1alpha1.",
    "kind": "Always Memory.",
    "metadata": "The Memory's name and labels.",
    "metadata.name": (
        "What requests call it: letters and digits, with `-`, `_` or `.` between them. `default` "
        "replaces the built-in Memory."
    ),
    "metadata.namespace": "By default the configuration's namespace.",
    "metadata.labels": "Names and values that policies read as `input.memory.labels`.",
    "metadata.*": "Added by Kubernetes, and ignored.",
    "status": "Ignored. `memwarden memories` reports the real one.",
    "spec": "What the Memory holds, where, and for whom.",
    "spec.type": "Sets the default tiers, whether items get vectors, and what maxItems does.",
    "spec.description": "What it's for.",
    "spec.scope": "Its owner. An owning Agent alone has any access that `access` doesn't list.",
    "spec.scope.ownerKind": "Agent, or another kind, which restricts nobody.",
    "spec.scope.ownerName": "The owner's name.",
    "spec.backend": "Where its items are kept. By default the home database.",
    "spec.backend.type": (
        "pgvector and sqlite keep records with vectors, and postgres and redis without. qdrant, "
        "weaviate, pinecone and a plug-in's dotted name are vector indexes for the home database."
    ),
    "spec.backend.connectionSecretRef": "Without it, the backend is the home database.",
    "spec.backend.connectionSecretRef.name": "The name of the secret that holds the URL.",
    "spec.retention": "How long items are kept, and how many.",
    "spec.retention.ttl": "How long an item lives, such as 90s, 12h, 7d or 1h30m.",
    "spec.retention.maxItems": "For each scope. working and episodic evict; the others refuse.",
    "spec.schema": "What items' fields must be. Others may be stored beside them.",
    "spec.schema.fields": "The declared fields.",
    "spec.schema.fields.name": "`content` is the item's text, and `expiresAt` expires the item.",
    "spec.schema.fields.type": "text and string are alike. A timestamp is RFC 3339 text.",
    "spec.schema.fields.required": "Refuse an item that lacks it.",
    "spec.access": "The agents that may use it. Without a list: the owning Agent, or everyone.",
    "spec.access.readableBy": "The agents that may read. [] means nobody.",
    "spec.access.writableBy": "The agents that may write. [] means nobody.",
    "spec.privacy": "What happens to personal data.",
    "spec.privacy.piiHandling": "What to do with the personal data found in a write.",
    "spec.privacy.encryption": "`required` encrypts content, fields and keys in the store.",
    "spec.privacy.entities": "What to look for, such as PERSON. DEFAULT stands for the usual set.",
    "spec.policies": "Policies besides baseline and policy.always: each a name, or name and mode.",
    "spec.policies.name": "The package's name under memwarden.policies. A hyphen stands for _.",
    "spec.policies.mode": "`shadow` records what the policy would do, and does nothing.",
    "spec.tiers": "The tiers that it has, in place of its type's.",
    "spec.orgs": "The orgs that may use it. By default every org.",
}

CONFIG: Mapping[str, str] = {
    **AUDIT_KEYS,
    **CARD_KEYS,
    **MEMORIZE_KEYS,
    **KNOWLEDGE_KEYS,
    **GUARDIAN_KEYS,
    **PII_KEYS,
    **POLICY_KEYS,
    **WORKLOAD_KEYS,
    **KUBERNETES_KEYS,
    **OBSERVABILITY_KEYS,
    **OVERLOAD_KEYS,
    "listen": 'Each is `HOST:PORT`, `"[::1]:PORT"` or `unix:PATH`. Port 0 picks a free one.',
    "allow_plaintext": "Serve gRPC off loopback without TLS, as behind a mesh's proxy.",
    "workers": "The processes that serve calls.",
    "log_format": "text, or json for one object a line.",
    "state_dir": (
        "Holds the development key, the default database and the audit spool. Created with mode "
        "0700. By default `$XDG_STATE_HOME/memwarden`, else `~/.local/state/memwarden`."
    ),
    "database": (
        "`postgresql://...`, `postgres://...`, `sqlite:///relative/path` or "
        "`sqlite:////absolute/path`. By default SQLite in state_dir. PostgreSQL on another "
        "machine needs TLS, unless the URL has `sslmode=disable`."
    ),
    "database_secret": "The secret that holds the database's URL, in place of `database`.",
    "pool_size": "The most connections to PostgreSQL.",
    "database_timeout": "How long to wait for a connection, and then for each statement.",
    "database_pooler": (
        "`transaction` if PostgreSQL is behind a pooler such as PgBouncer, `none` if each "
        "connection keeps its session. `auto` finds out."
    ),
    "auto_migrate": "Update the tables at start. If false, run `memwarden migrate`.",
    "memories": "Files and folders of Memory manifests.",
    "policies": "Files and folders of Rego policies.",
    "namespace": "The namespace of manifests and requests that name none.",
    "secrets_dir": "A folder with one file for each secret.",
    "shutdown_grace": "How long running calls get to finish at shutdown.",
    "sweep_interval": (
        "How often expired items are hard-deleted. They are hidden from the moment they expire."
    ),
    "background_interval": (
        "The pace of background tasks, such as reloading files, linking audit records and feeding "
        "indexes. Each runs at a fixed multiple of it. The manual's delays are for the default."
    ),
    "log_level": "The least severe lines that are logged.",
    "memory": "Embedding and search.",
    "memory.embedding_model": (
        "An ONNX model on the hub or in a folder, or the endpoint's model. `none` or `null` "
        "leaves keyword search only."
    ),
    "memory.embedding_endpoint": (
        "The base URL of an OpenAI-compatible API. Models named `text-embedding-*` need it."
    ),
    "memory.embedding_key_secret": "The secret that holds that API's key.",
    "memory.embedding_dimensions": (
        "The vector size to ask the endpoint for. By default the model's."
    ),
    "memory.embedding_timeout": "How long to wait for the endpoint.",
    "memory.embedding_threads": (
        "Texts that a local model embeds at once: by default the cores, up to 4. A reranker gets "
        "as many threads of its own."
    ),
    "memory.search_limit": "Candidates from each tier by each leg.",
    "memory.weights": "The tiers' weights in a search's score.",
    "memory.weights.*": "This tier's weight.",
    "memory.fusion": "Rank all tiers' candidates together, or each tier's first.",
    "memory.rrf_k": "The k in weight / (k + rank).",
    "memory.vector_weight": "The vector leg's weight.",
    "memory.keyword_weight": "The keyword leg's weight.",
    "memory.rerank_model": "A cross-encoder, on the hub or in a folder, that reorders the hits.",
    "memory.rerank_depth": "How many of a search's best candidates the cross-encoder reads.",
    "memory.vector_cache_bytes": "The memory for the vectors of searched scopes, for each store.",
    "memory.index_timeout": "How long a search waits for a Memory's vector index.",
    "memory.hnsw_threshold": "The size of scope from which PostgreSQL gets an HNSW index for it.",
    "memory.auto_memorize": "Let MemorizeSession save what is durable in a transcript.",
    "limits": "Past these, a call is refused.",
    "limits.content_bytes": "The size of an item's content.",
    "limits.fields_bytes": "The size of an item's fields.",
    "limits.fields_depth": "How deeply fields may nest.",
    "limits.query_bytes": "The size of a query.",
    "limits.key_bytes": "The size of a key.",
    "limits.batch_drafts": "The drafts in a batch.",
    "limits.request_bytes": "The size of a request.",
    "limits.file_bytes": "The size of a knowledge file.",
    "limits.page_size": "The items in a page, and the hits of a search.",
    "encryption": "The master keys of Memories with `encryption: required`.",
    "encryption.key_secret": "The secret that holds the master key.",
    "encryption.other_key_secrets": "Secrets of further master keys, which only unwrap.",
    "watch": "Streams of a blackboard's changes.",
    "watch.send_timeout": "A reader that doesn't take a message within this is dropped.",
    "watch.poll_interval": "How often a stream looks for changes made through other sidecars.",
    "watch.max_streams": "The most streams that one sidecar keeps open. A tenant gets a share.",
    "auth": "Whose tokens are accepted.",
    "auth.allow_dev_key_off_loopback": "Trust the development key on any address.",
    "auth.issuers": (
        "Each needs either orgs or any_org, and exactly one of jwks_url, jwks_file, "
        "public_key_file, key_secret and discovery. With no issuer and no workload rule, the "
        "development key is trusted."
    ),
    "auth.issuers.issuer": "The exact `iss` of its tokens.",
    "auth.issuers.audience": "A token's `aud` must hold one of them.",
    "auth.issuers.jwks_url": "A JWK set, over https or on loopback.",
    "auth.issuers.jwks_file": "A JWK set in a file.",
    "auth.issuers.public_key_file": "One or more PEM public keys or certificates.",
    "auth.issuers.key_secret": (
        "The secret that holds a shared key, of at least 32 bytes for HS256, 48 for HS384 or 64 "
        "for HS512."
    ),
    "auth.issuers.discovery": "Find the JWK set through the issuer's OpenID configuration.",
    "auth.issuers.ca_file": "The CAs to trust for jwks_url or discovery, in place of the system's.",
    "auth.issuers.allow_without_workload": "Accept its tokens alone, despite workloads.rules.",
    "auth.issuers.algorithms": "By default all that suit the key.",
    "auth.issuers.orgs": "The orgs that it may assert. `*` is an ordinary name.",
    "auth.issuers.any_org": "It may assert any org.",
    "auth.issuers.roles": "The roles that it may assert. By default none.",
    "auth.issuers.any_team_admin": "It may assert team-admin:<team> for any team.",
    "auth.issuers.required_claims": "Each is a claim's name, or a claim with a value.",
    "auth.issuers.required_claims.claim": "The claim's name. Dots lead into objects.",
    "auth.issuers.required_claims.value": "What it must be, or list.",
    "auth.issuers.claims": "Where its tokens say who the caller is.",
    "auth.issuers.claims.*": "The claim that holds this. Dots lead into objects.",
    "auth.issuers.leeway": "The clock difference to forgive, up to 5m.",
    "auth.issuers.allow_http": (
        "Allow a plain http jwks_url off loopback, for a mesh that protects it."
    ),
    "auth.issuers.keys_refresh": "How often the keys are read again.",
    "auth.issuers.keys_max_age": "How long keys are trusted after they were last read.",
    "auth.issuers.keys_timeout": "How long reading them may take.",
}
