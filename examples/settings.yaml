# Short times and small queues, so that there is something to watch on a laptop.
apiVersion: waystation.dev/v1alpha1
kind: DispatchSettings
metadata:
  name: default
spec:
  offlineRetry: 2s    # probe an offline destination this often
  errorRetry: 1s      # retry a rejected message this often,
  errorGiveup: 3s     # and for this long; then it is a dead letter
  endpointQueueSize: 64Mi
  storage:
    queue: 64Mi
    retry: 16Mi
    deadLetters: 16Mi
