apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - {name: shotpick-gpu, newTag: 0.1.0}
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
            initContainers: [{name: wait-for-bundle, image: shotpick-gpu}]
            containers:
              - name: shotpick
                image: shotpick-gpu
                env: [{name: SHOTPICK_DEVICE, value: cuda}]
                resources:
                  requests: {memory: 3Gi}
                  limits: {memory: 6Gi, nvidia.com/gpu: 1}
