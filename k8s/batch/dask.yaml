# Turns /bundles/queries.jsonl into /bundles/prompts.jsonl on four Dask workers. A retry of the Job
# goes on where it stopped. Remove it all afterwards with `kubectl delete -k k8s/batch`.
apiVersion: v1
kind: List
items:
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: shotpick-batch}
    spec:
      backoffLimit: 4
      podFailurePolicy:  # 3 means finished, with rejected rows.
        rules: [{action: FailJob, onExitCodes: {operator: In, values: [3]}}]
      template:
        metadata: {labels: {app: shotpick-batch, part-of: dask}}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: &pod
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          volumes: &volumes
            - {name: bundles, persistentVolumeClaim: {claimName: bundles}}
            - {name: tmp, emptyDir: {}}
          containers:
            - name: batch
              image: shotpick-train
              args: [batch, /bundles/default, /bundles/queries.jsonl, --out, /bundles/prompts.jsonl,
                     --scheduler, "tcp://dask-scheduler:8786"]
              resources: &small {requests: {cpu: 250m, memory: 512Mi}, limits: {memory: 1Gi}}
              securityContext: &restricted
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts: [{name: bundles, mountPath: /bundles}, {name: tmp, mountPath: /tmp}]
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: dask-scheduler}
    spec:
      selector: {matchLabels: {app: dask-scheduler}}
      template:
        metadata: {labels: {app: dask-scheduler, part-of: dask}}
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: *pod
          volumes: [{name: tmp, emptyDir: {}}]
          containers:
            - name: scheduler
              image: shotpick-train
              command: [dask, scheduler, --no-dashboard]
              resources: *small
              securityContext: *restricted
              volumeMounts: [{name: tmp, mountPath: /tmp}]
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: dask-worker}
    spec:
      replicas: 4
      selector: {matchLabels: {app: dask-worker}}
      template:
        metadata: {labels: {app: dask-worker, part-of: dask}}
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: *pod
          volumes: *volumes
          containers:
            - name: worker
              image: shotpick-train
              command: [dask, worker, "tcp://dask-scheduler:8786", --nthreads, "1", --no-dashboard]
              resources: {requests: {cpu: "1", memory: 1Gi}, limits: {cpu: "1", memory: 2Gi}}
              securityContext: *restricted
              volumeMounts:
                - {name: bundles, mountPath: /bundles, readOnly: true}
                - {name: tmp, mountPath: /tmp}
  - apiVersion: v1
    kind: Service
    metadata: {name: dask-scheduler}
    spec:
      selector: {app: dask-scheduler}
      ports: [{port: 8786}]
  # Dask runs whatever it is sent, so only these pods may reach it.
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata: {name: dask}
    spec:
      podSelector: {matchLabels: {part-of: dask}}
      ingress: [{from: [{podSelector: {matchLabels: {part-of: dask}}}]}]
