# Ray's VM launcher, with an on-demand head and spot GPU workers:
#   ray up cluster/aws.yaml && ray dashboard cluster/aws.yaml
# Push the image where the nodes can pull it, and give the workers' instance profile access to the bucket.
cluster_name: matheval
max_workers: 20
idle_timeout_minutes: 2
provider: {type: aws, region: us-east-1, cache_stopped_nodes: false}
auth: {ssh_user: ubuntu}
docker:
  image: matheval:0.1.0
  container_name: matheval
  run_options: ["--ulimit nofile=65536:65536"]
head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config: {InstanceType: m6i.2xlarge}
  gpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 0}  # scoring then stays off these nodes
    node_config:
      InstanceType: g6e.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: matheval-worker}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}
  cpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: c6i.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: matheval-worker}
setup_commands: []  # the image has everything
