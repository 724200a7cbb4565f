# Headless: its name gives every ready replica's address, and a client spreads its work over them.
apiVersion: v1
kind: Service
metadata:
  name: porecall
spec:
  clusterIP: None
  selector: {app: porecall}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
