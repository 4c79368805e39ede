# A KubeRay job whose GPU and CPU groups grow with the work: kubectl apply -f cluster/rayjob.yaml
# Set the image and the bucket. The optional Secret `matheval` holds HF_TOKEN, storage keys and API keys.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: matheval
spec:
  entrypoint: >-
    matheval run /opt/matheval/configs/thinking.yaml
    --set output.root=s3://my-bucket/runs --set cluster.max_replicas=32
  backoffLimit: 10  # after a lost head, a new cluster resumes the run
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 60}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: ray
              image: &image matheval:0.1.0
              envFrom: &secrets
                - secretRef: {name: matheval, optional: true}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 32
        rayStartParams: {num-cpus: "0"}  # replicas need none from Ray, and scoring then stays off these pods
        template:
          spec:
            containers:
              - name: ray
                image: *image
                envFrom: *secrets
                resources:
                  limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}  # a multiple of tensor_parallel_size
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray
                image: *image
                envFrom: *secrets
                resources:
                  limits: {cpu: "8", memory: 32Gi}
