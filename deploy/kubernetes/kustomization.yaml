# The servers. Edit this file for your cluster; docs/deploy.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [server]
components:
  # - gpu
  # - autoscaling
  - site  # Last, as it acts on what the others add.
