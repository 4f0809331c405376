from spanledger.settings.section import Section


class AlertSettings(Section):
    pass


class Budget(Section):
    pass
