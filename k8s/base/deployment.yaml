apiVersion: apps/v1
kind: Deployment
metadata: {name: shotpick}
spec:
  selector: {matchLabels: {app: shotpick}}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  template:
    metadata:
      labels: {app: shotpick}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would set SHOTPICK_PORT=tcp://... for the Service, which the server reads.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: shotpick}}
      initContainers:
        - name: wait-for-bundle
          image: shotpick
          command: [sh, -c, "until [ -f /bundles/default/manifest.json ]; do sleep 5; done"]
          resources: {requests: {cpu: 10m, memory: 16Mi}, limits: {memory: 32Mi}}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: bundles, mountPath: /bundles, readOnly: true}]
      containers:
        - name: shotpick
          image: shotpick
          ports: [{name: http, containerPort: 8000}]
          # Any further settings, such as SHOTPICK_UPSTREAM for the gateway.
          envFrom: [{configMapRef: {name: shotpick, optional: true}}]
          env:
            - name: SHOTPICK_REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: shotpick, key: redis-password}}
            - name: SHOTPICK_REDIS_URL
              value: redis://redis:6379/0
            # Shared by all pods, so that versions in use outlast later builds.
            - name: SHOTPICK_STATE_DIR
              value: /bundles/.shotpick-state
            - name: SHOTPICK_ADMIN_KEY
              valueFrom: {secretKeyRef: {name: shotpick, key: admin-key, optional: true}}
            - name: SHOTPICK_API_KEY
              valueFrom: {secretKeyRef: {name: shotpick, key: api-key, optional: true}}
          # Threads follow the CPU limit. A reload holds two bundles in memory for a moment.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {cpu: "2", memory: 1Gi}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 2}
          # Time for the Service to stop sending requests before the server stops taking them.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          securityContext: *restricted
          volumeMounts:
            - {name: bundles, mountPath: /bundles}  # A purge rewrites them.
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: bundles, persistentVolumeClaim: {claimName: bundles}}
        - {name: tmp, emptyDir: {}}
