# Serves the metrics of each node's jobs. Set `image` to one of yours that has Weft installed.
# A job's pods must mount the same hostPath at some folder, and name it in WEFT_TRACE_DIR.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weft-stats
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: weft-stats
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weft-stats
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "18518"
    spec:
      hostPID: true  # Without it, a stopped process looks like a running one.
      automountServiceAccountToken: false
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: weft-stats
          image: weft
          command: ["weft", "stats", "--listen=:18518"]
          env:
            - name: WEFT_TRACE_DIR
              value: /traces
          ports:
            - name: metrics
              containerPort: 18518
          readinessProbe:
            tcpSocket:
              port: metrics
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: ["ALL"]
              add: ["DAC_READ_SEARCH"]
          volumeMounts:
            - name: traces
              mountPath: /traces
              readOnly: true
      volumes:
        - name: traces
          hostPath:
            path: /dev/shm/weft-pods
            type: DirectoryOrCreate
