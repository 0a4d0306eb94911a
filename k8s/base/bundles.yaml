# The training Job writes bundles here, and every serving pod reads them.
# User 10001 must be able to write it; see docs/guides/deployment.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: bundles}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 10Gi}}
