# Trains on the ConfigMap `examples`, and puts the bundle where the serving pods wait for it.
# A ConfigMap holds 1 MB; mount a volume at /data for more.
apiVersion: batch/v1
kind: Job
metadata: {name: shotpick-train}
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        # Many ReadWriteMany drivers ignore this; see docs/guides/deployment.md.
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: check-volume
          image: shotpick-train
          command:
            - sh
            - -c
            - >-
              mkdir -p /bundles/.home && test -w /bundles || { echo "User 10001 cannot write the volume.
              Give its storage class uid and gid 10001, or its CSIDriver fsGroupPolicy: File."; exit 1; }
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {requests: {cpu: 10m, memory: 16Mi}, limits: {memory: 32Mi}}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: bundles, mountPath: /bundles}]
      containers:
        - name: train
          image: shotpick-train
          args: [train, /data/examples.jsonl, --out, /bundles/default, --resume,
                 --llm, "hf:HuggingFaceTB/SmolLM2-135M-Instruct", --budget, "1000"]
          env:
            # On the volume, so that a retry does not pay for LLM calls again.
            - {name: HOME, value: /bundles/.home}
            - name: OPENAI_API_KEY
              valueFrom: {secretKeyRef: {name: shotpick, key: openai-api-key, optional: true}}
          resources: {requests: {cpu: "2", memory: 4Gi}, limits: {cpu: "4", memory: 8Gi}}
          securityContext: *restricted
          volumeMounts:
            - {name: bundles, mountPath: /bundles}
            - {name: examples, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: bundles, persistentVolumeClaim: {claimName: bundles}}
        - {name: examples, configMap: {name: examples}}
        - {name: tmp, emptyDir: {}}
