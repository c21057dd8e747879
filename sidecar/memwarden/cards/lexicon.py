"""The built-in vocabulary. An entry is a name, then after a colon its synonyms."""

from collections.abc import Mapping


def _entries(text: str) -> Mapping[str, tuple[str, ...]]:
    entries = (each.partition(":") for line in text.splitlines() for each in line.split("|"))
    return {
        name.strip(): tuple(filter(None, map(str.strip, synonyms.split(","))))
        for name, _, synonyms in entries
        if name.strip()
    }


# A family that is a system too contains its members: "aws" doesn't conflict with "s3".
_FAMILIES = {
    "aws": """aws: amazon web services | s3: s3api | ec2 | rds | iam | aws lambda | dynamodb | sqs
        sns | ecs | ecr | cloudfront | cloudwatch | cloudformation | route53: route 53
        redshift""",
    "gcp": "gcp: google cloud, gcloud | bigquery: bq | gcs: gsutil | pubsub",
    "azure": "azure: az | cosmosdb: cosmos db",
    "kubernetes": """kubernetes: k8s, kubectl, kube | helm | eks | gke | aks | istio: istioctl
        argocd: argo cd | openshift""",
    "git": "git | github: gh | gitlab: glab | bitbucket",
    "python": "python: python3 | pip: pip3 | pytest | django | conda",
    "nodejs": "nodejs: node js | npm: npx | yarn | pnpm | webpack | vite",
    "java": "java: jvm | gradle: gradlew | maven: mvn",
    "containers": "docker: dockerfile | podman",
    "database": """postgres: postgresql, psql, pgsql, pg_dump, pg_restore | mysql: mysqldump
        mariadb | sqlite: sqlite3 | mongodb: mongo, mongosh | cassandra: cqlsh | clickhouse
        sql server: mssql, sqlcmd | snowflake""",
    "cache": "redis: redis-cli | memcached | valkey",
    "messaging": "kafka | rabbitmq: rabbitmqctl | nats",
    "search": "elasticsearch | opensearch | solr",
    "data": "airflow | dbt | spark: pyspark | databricks | tableau | looker",
    "provisioning": "terraform | pulumi | ansible",
    "ci": "jenkins | circleci | buildkite",
    "proxy": "nginx | haproxy | envoy | traefik | cloudflare",
    "hosting": "heroku | vercel | netlify | wordpress",
    "monitoring": "prometheus | grafana | datadog | splunk | sentry | pagerduty",
    "identity": "okta | auth0 | keycloak | entra: azure ad | active directory | hashicorp vault",
    "payments": "stripe | paypal | adyen | shopify",
    "accounting": "netsuite | quickbooks | xero | sap",
    "customers": "salesforce: sfdc | hubspot | zendesk | intercom | mailchimp | sendgrid | twilio",
    "collaboration": """slack | jira | confluence | microsoft teams: ms teams | sharepoint | gmail
        outlook | servicenow | figma""",
    "people": "workday | bamboohr",
    "devices": "jamf | intune",
}
SYSTEMS = {name: also for text in _FAMILIES.values() for name, also in _entries(text).items()}
FAMILY_OF = {name: family for family, text in _FAMILIES.items() for name in _entries(text)}

PROGRAMS = """
    kubectl helm aws gcloud gsutil az docker podman terraform pulumi git gh glab psql mysql mongosh
    redis-cli systemctl npm npx yarn pnpm pip apt-get kafka-topics rabbitmqctl certbot curl rm sudo
    chmod chown
"""

RESOURCE_TYPES = _entries("""
    pod | deployment | statefulset | daemonset | namespace | node | cluster | ingress | cronjob
    configmap: config map | volume: pvc, persistent volume | container | image | bucket
    instance: vm, virtual machine | load balancer | security group | subnet | snapshot
    database: db | table | index | column | schema | topic | queue | partition | dag
    certificate: cert | secret | password: passphrase | token | key | role | policy | user | group
    repository: repo | branch | tag | commit | pull request: pr, merge request | webhook | channel
    ticket | dashboard | invoice | subscription | purchase order | contact | mailbox
    vendor: supplier | customer | employee: new hire | contractor
""")

READING_OPERATIONS = _entries("""
    read: get, fetch, retrieve, view, show, look up, describe, inspect, query
    check | download | list: enumerate | search: find | monitor: watch, tail
""")
WRITING_OPERATIONS = _entries("""
    create: creation, add, make, provision, set up, setup, register, generate, spin up, open
    delete: deletion, remove, removal, drop, destroy, tear down, teardown, purge, deprovision
    update: modify, edit, change, alter, patch | restart: reboot, bounce, rollout restart
    start: launch | stop: shut down, shutdown, halt | pause: suspend | resume: unpause, unsuspend
    deploy: redeploy, roll out | rollback: roll back, revert, undo, rollout undo
    scale: resize | upgrade | downgrade | install | uninstall | migrate: migration
    rotate: rotation, renew, renewal | reset | backup: back up | restore: recover, restoration
    enable: turn on, activate, switch on | disable: turn off, deactivate, switch off
    grant | revoke: revocation | lock | unlock | block | unblock | attach | detach | mount | unmount
    import | export | upload | rename | archive | unarchive | approve | reject: decline
    cancel: void, cancellation | refund | onboard | offboard | encrypt | decrypt | drain | wipe
    subscribe | unsubscribe | publish | unpublish | truncate | failover: fail over | close | reopen
""")

ENVIRONMENTS = _entries("""
    production: prod, prd | staging: stg, stage environment | development: dev | sandbox | qa | uat
    preproduction: preprod, pre prod, pre production | test environment: test env
    nonproduction: nonprod, non prod, non production
""")

# They name an operation only when they open a title: "Open a ticket", but "too many open files".
OPENING_VERBS = """
    get show view check query list search find watch tail monitor read describe add make open
    register generate drop change edit patch start stop launch lock block close void bounce halt
    mount drain scale setup import grant archive decline
"""

# Words that could head any card.
FILLER = """
    fix resolve solve solution troubleshoot debug handle workaround remedy repair issue problem
    error fail failure broken unable cannot can't won't doesn't isn't don't didn't couldn't work
    step guide runbook playbook procedure howto way use via through into onto get keep make need
    run try then again also just please now so some any very still while during properly correctly
    safely quickly successfully new service environment env return say show see throw give answer
    must may might got it's there's due because
"""
# In a search these tell nothing either, though they do tell one scenario from another.
VAGUE = """
    status draft verified unverified scenario condition caution verification fact known anchor
    system family resource type operation host api http https method url path uses
    connect connection timeout time out server client app application request response call
    exception crash bug wrong bad invalid refuse deny slow stuck down up not no help start stop
    restart check set setup configure configuration config setting create delete update add remove
    change retry after before without unexpected warning message code thing something happen
    sync reject decline load open close send job missing empty hang freeze drop
"""
TROUBLE = """
    fix resolve troubleshoot debug problem error fail failure broken unable cannot can't won't
    doesn't isn't not no stuck crash timeout slow denied refused expired invalid missing lag full
    keep hang leak exceeded exception too unreachable unavailable high flaky offline
"""
# Two reports of one trouble may differ by these.
SYMPTOMS = "stuck crash fatal warning exception exceeded message happen occur appear suddenly"
# And these say nothing of which trouble it is.
CHATTER = """
    today yesterday lately recently repeatedly constantly really ok okay hey til fyi apparently
    seem suddenly anymore
"""
# They turn a title's meaning, so finding one in the other card's steps excuses nothing.
POLAR = "not no never without over under above below up down in out off before after all only"

EVERYDAY = _entries("""
    timeout: time out | oom: out of memory | tls: ssl | mfa: 2fa, two factor | email: e mail
    login: sign in, signin, logon | configuration: config, configure | app: application
    authentication: auth, authenticate | directory: folder | wifi: wi fi | increase: raise, bump
    decrease: reduce, lower | verify: confirm, ensure, make sure | expire: expiry, expiration
    reject: refuse | ask: prompt | offline: go offline | down: go down | blank: come out blank
    hang: freeze | missing: go missing | slow: sluggish
""")
