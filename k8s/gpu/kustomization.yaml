apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - {name: shotpick, newName: shotpick-gpu}
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: shotpick}
      spec:
        # A surge would wait for a spare GPU.
        strategy: {rollingUpdate: {maxUnavailable: 1, maxSurge: 0}}
        template:
          spec:
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: shotpick
                resources:
                  requests: {memory: 3Gi}
                  limits: {memory: 6Gi, nvidia.com/gpu: 1}
