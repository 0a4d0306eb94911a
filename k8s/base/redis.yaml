apiVersion: apps/v1
kind: StatefulSet
metadata: {name: redis}
spec:
  serviceName: redis
  selector: {matchLabels: {app: redis}}
  template:
    metadata: {labels: {app: redis}}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4-alpine
          # Edits are on disk before they are acknowledged. Only cached responses are evicted.
          args: [--appendonly, "yes", --appendfsync, always, --maxmemory, 256mb,
                 --maxmemory-policy, volatile-lru, --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: shotpick, key: redis-password}}
          ports: [{name: redis, containerPort: 6379}]
          resources: {requests: {cpu: 100m, memory: 384Mi}, limits: {memory: 768Mi}}
          readinessProbe: {exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}}
          livenessProbe: {tcpSocket: {port: redis}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 2Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  clusterIP: None
  selector: {app: redis}
  ports: [{name: redis, port: 6379}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: redis}
spec:
  podSelector: {matchLabels: {app: redis}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: shotpick}}}]
      ports: [{port: 6379}]
