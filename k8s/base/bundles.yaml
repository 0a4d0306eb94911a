# The training Job writes bundles here, and every serving pod reads them.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: bundles}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 10Gi}}
