# Built from deploy/Dockerfile, and pushed to a registry of yours.
image: ""
imagePullSecrets: []

# A Secret with the cluster's token under the key `token`. With none, the chart makes one, and keeps it over upgrades.
tokenSecret: ""
# Secrets whose keys become variables of all daemons, such as AWS_ACCESS_KEY_ID.
environmentSecrets: []

store:
  # Such as s3://bucket/prefix. With none, the store is a volume that every pod mounts.
  url: ""
  # An existing claim for that volume. With none, the chart makes one that needs ReadWriteMany.
  claim: ""
  storageClass: ""
  size: 100Gi

database:
  # Such as postgres://mr@db/mr, with no password. With none, there is one RM, and its state is on a volume.
  url: ""
  # A Secret with the key `password`.
  passwordSecret: ""
  # A Secret with the key `ca.crt`, if the server's certificate is from an authority of your own.
  authoritySecret: ""

rm:
  # Counts only with a database.
  replicas: 2
  storageClass: ""
  size: 20Gi
  resources:
    requests: { cpu: 250m, memory: 512Mi }
  # The RM's TOML file, with its queues.
  config: ""

nodes:
  replicas: 3
  # A node offers nine tenths of its limit on memory, and two vcores for each CPU.
  resources:
    limits: { cpu: 2, memory: 6Gi }
  # How long a node that is to stop may go on working for the jobs that need it.
  drainSeconds: 600
  config: ""
  nodeSelector: {}
  tolerations: []
  # It needs an adapter that offers the RM's mr_rm_demand as an external metric.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 20
    containersPerNode: 4
