listen: 0.0.0.0:50051
# Both connections stay on this machine, in Docker's networks. Set tls before you publish the port.
allow_plaintext: true
database: postgresql://postgres@postgres/memory?sslmode=disable # The password is in PGPASSWORD.
policy:
  opa_url: http://opa:8181
  opa_token_secret: opa-token
auth:
  # For tokens from `memwarden token`. Replace it with issuers before anyone else can connect.
  allow_dev_key_off_loopback: true
