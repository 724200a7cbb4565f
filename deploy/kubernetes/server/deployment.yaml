apiVersion: apps/v1
kind: Deployment
metadata:
  name: porecall
spec:
  replicas: 2
  selector:
    matchLabels: {app: porecall}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: porecall}
    spec:
      terminationGracePeriodSeconds: 35  # It answers the work that it has accepted, for up to 25 s.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: porecall}
      containers:
        - name: server
          image: porecall:cpu
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9090}
          # Kubernetes' own gRPC probe cannot use TLS.
          startupProbe:
            httpGet: &health {path: /healthz, port: metrics, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe: {httpGet: *health, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: *health, periodSeconds: 20, timeoutSeconds: 10}
          resources:
            limits: {cpu: 8, memory: 8Gi}  # It sizes its threads and batches by these.
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: state, mountPath: /state, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: porecall-models, readOnly: true}
        - name: state
          secret:
            secretName: porecall
            defaultMode: 0440
            items:
              - {key: server.pem, path: server.pem}
              - {key: state.json, path: state.json}
