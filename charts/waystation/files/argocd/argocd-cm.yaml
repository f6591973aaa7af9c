# Argo CD's health checks for the hub's two resources. Merge them into its ConfigMap:
#
#   kubectl -n argocd patch configmap argocd-cm --type=merge --patch-file=argocd-cm.yaml
#
# Healthy means that the resource is in force. A receiver that is offline or rejects messages leaves it healthy.
# Otherwise a receiver in a later sync wave than its Destination would never be deployed.
#
# The script needs none of Lua's libraries, which Argo CD turns off by default.
data:
  resource.customizations.health.waystation.dev_Destination: &health |
    -- These are not `Stalled`, since the operator keeps trying, but waiting seldom fixes them.
    local failures = {IdentityUnavailable = true, InsufficientStorage = true, OverLimit = true, SecretUnavailable = true, ServiceUnavailable = true, StorageError = true}

    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready = conditions.Ready

    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "waiting for the hub's operator to read this resource"}
    end
    local message = ready.message or ""
    if ready.status ~= "True" then
      local is_stalled = conditions.Stalled ~= nil and conditions.Stalled.status == "True"
      if is_stalled or failures[ready.reason] then
        return {status = "Degraded", message = ready.reason .. ": " .. message}
      end
      return {status = "Progressing", message = ready.reason .. ": " .. message}
    end
    if conditions.Degraded ~= nil and conditions.Degraded.status == "True" then
      message = conditions.Degraded.message or message
    elseif status.state ~= nil and status.state ~= "Online" then
      message = status.state .. ": " .. message
    end
    return {status = "Healthy", message = message}
  resource.customizations.health.waystation.dev_DispatchSettings: *health
