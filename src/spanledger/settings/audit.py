from spanledger.settings.section import Section


class AuditSettings(Section):
    pass


class RetentionSettings(Section):
    pass
