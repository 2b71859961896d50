# Limits of whole CPUs and no lower requests make a pod Guaranteed. A kubelet with
# cpuManagerPolicy: static then gives it cores of its own; full-pcpus-only adds their hyperthreads,
# and topologyManagerPolicy: single-numa-node puts them beside the GPU.
# Without that policy, pods of one node would pin the same cores, so each timing pod has its own node.
# The volume keeps installed builds, and results that wait for S3, through a pod's death.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: opbench-parent }
spec:
  replicas: 1
  selector: { matchLabels: { app: opbench-parent } }
  template:
    metadata: { labels: { app: opbench-parent } }
    spec:
      containers:
        - name: worker
          image: opbench
          command: [prefect, worker, start, --type=process, --install-policy=never]
          args: [--pool=opbench, --limit=3]
          envFrom: [{ configMapRef: { name: opbench } }, { secretRef: { name: opbench } }]
          volumeMounts: [{ name: cache, mountPath: /home/opbench/.cache }]
          resources: { requests: { cpu: "1", memory: 4Gi } }
  volumeClaimTemplates:
    - metadata: { name: cache }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 80Gi } } }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: opbench-cpu }
spec:
  replicas: 2
  selector: { matchLabels: { app: opbench-cpu } }
  template:
    metadata: { labels: { app: opbench-cpu, opbench-times: "yes" } }
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - labelSelector: { matchLabels: { opbench-times: "yes" } }
              topologyKey: kubernetes.io/hostname
      nodeSelector: { kubernetes.io/arch: amd64 } # Narrow it to one kind of machine.
      containers:
        - name: worker
          image: opbench
          command: [prefect, worker, start, --type=process, --install-policy=never]
          args: [--pool=opbench-cpu, --limit=1]
          envFrom:
            - configMapRef: { name: opbench }
            - secretRef: { name: opbench-worker } # A worker's S3 key, without posting secrets.
          volumeMounts: [{ name: cache, mountPath: /home/opbench/.cache }]
          resources: { limits: { cpu: "4", memory: 16Gi } }
  volumeClaimTemplates:
    - metadata: { name: cache }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 80Gi } } }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: opbench-gpu }
spec:
  replicas: 1
  selector: { matchLabels: { app: opbench-gpu } }
  template:
    metadata: { labels: { app: opbench-gpu, opbench-times: "yes" } }
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - labelSelector: { matchLabels: { opbench-times: "yes" } }
              topologyKey: kubernetes.io/hostname
      hostPID: true # Otherwise the driver hides other processes that use the GPU.
      tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
      containers:
        - name: worker
          image: opbench
          command: [prefect, worker, start, --type=process, --install-policy=never]
          args: [--pool=opbench-gpu, --limit=1]
          envFrom:
            - configMapRef: { name: opbench }
            - secretRef: { name: opbench-worker } # A worker's S3 key, without posting secrets.
          volumeMounts: [{ name: cache, mountPath: /home/opbench/.cache }]
          resources: { limits: { cpu: "4", memory: 32Gi, nvidia.com/gpu: 1 } }
  volumeClaimTemplates:
    - metadata: { name: cache }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 80Gi } } }
