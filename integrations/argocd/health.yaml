# Health checks for Candor's kinds: a merge patch for Argo CD's ConfigMap argocd-cm.
data:
  resource.customizations.health.kubeless.io_Function: &health |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return { status = "Progressing", message = "the operator has not looked at it yet" }
    end
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local function holds(name)
      return conditions[name] ~= nil and conditions[name].status == "True"
    end
    local function told(health, name)
      local condition = conditions[name] or {}
      return { status = health, message = condition.message or "" }
    end
    if holds("Stalled") then
      local is_paused = conditions.Stalled.reason == "RolloutPaused"
      return told(is_paused and "Suspended" or "Degraded", "Stalled")
    elseif not holds("Ready") then
      return told("Progressing", "Ready")
    elseif holds("Degraded") then
      return told("Degraded", "Degraded")
    end
    return told("Healthy", "Ready")
  resource.customizations.health.kubeless.io_HTTPTrigger: *health
  resource.customizations.health.kubeless.io_CronJobTrigger: *health
  resource.customizations.health.kubeless.io_NATSTrigger: *health
  resource.customizations.health.machinelearning.seldon.io_SeldonDeployment: *health
  resource.customizations.health.image.openshift.io_ImageStream: *health
  resource.customizations.health.apps.openshift.io_DeploymentConfig: *health
