from spanledger.settings.section import Section


class CostSettings(Section):
    pass
