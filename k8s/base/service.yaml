apiVersion: v1
kind: Service
metadata: {name: shotpick}
spec:
  selector: {app: shotpick}
  ports: [{name: http, port: 80, targetPort: http}]
